"""Running a trained model on arrays and image files."""
