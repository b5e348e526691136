"""One module of exercise checks per lesson."""
