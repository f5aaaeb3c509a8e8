"""The inside of the transformers back end. `names` and `checkpoint` import no large library."""
