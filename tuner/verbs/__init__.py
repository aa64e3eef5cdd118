"""What a user can ask for: one module for each verb, behind both the CLI and the API."""
