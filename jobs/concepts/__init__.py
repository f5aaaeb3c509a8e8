"""The parts of concept detection that train a network or write to a store."""
