"""The FiftyOne adapter: the review queue, the App and their MongoDB server."""
