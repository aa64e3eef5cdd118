"""What a user can ask for: one thin module for each verb, behind the commands and the service."""
