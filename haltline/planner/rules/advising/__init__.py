"""What a halt likely means, and what to do about it."""
