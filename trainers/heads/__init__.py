"""Classification losses over identities."""
