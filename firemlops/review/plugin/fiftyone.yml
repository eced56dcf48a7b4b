name: "@firemlops/review"
description: One-click verdicts for firemlops' review queue
version: 1.0.0
fiftyone:
  version: "*"
js_bundle: index.js
operators:
  - give_verdict
  - submit_verdict
  - clear_shared_selection
panels:
  - firemlops_verdicts
