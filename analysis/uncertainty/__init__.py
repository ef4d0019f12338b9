"""How far one model's measures would move with other identities."""
