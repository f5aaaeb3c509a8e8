"""What analyses read from a store, and the tables in which they return their results."""
