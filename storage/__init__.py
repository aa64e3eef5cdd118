"""The work folder: its ledger, its engine store and its locks."""
