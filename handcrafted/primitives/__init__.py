"""The algorithms that the labellers are built from: colour spaces, superpixels, graphs and sparse coding."""
