"""What the names and headers of image files say: splits, classes, masks, frames and patients."""
