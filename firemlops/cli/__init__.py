"""The `firemlops` command."""
