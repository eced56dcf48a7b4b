"""The MLflow adapter: registers, promotes, rolls back and publishes model versions."""
