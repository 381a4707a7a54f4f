"""Places to keep named files away from this disk: a folder, or a bucket."""
