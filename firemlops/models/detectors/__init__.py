"""One file for each detector. `zoo.DETECTORS` names them."""
