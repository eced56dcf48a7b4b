"""The nightly flow's Prefect tasks, with their retries and notifications."""
