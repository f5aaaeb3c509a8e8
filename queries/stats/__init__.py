"""Statistics on arrays. Nothing here knows about a store."""
