"""The tables and figures of Zhang et al. (CVPR 2018), for the user's own photos."""
