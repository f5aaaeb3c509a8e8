"""Small things that every layer needs: errors, options, names, files, time and progress."""
