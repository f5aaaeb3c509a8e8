"""From files to the pixels that a model sees. Worker processes import this, so keep it light."""
