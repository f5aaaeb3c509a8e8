"""The inside of the open_clip back end. Only `names` can be imported without torch."""
