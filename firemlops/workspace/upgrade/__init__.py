"""Brings the files that `init` copied into a workspace to the installed release."""
