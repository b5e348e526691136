"""One colour per network in every figure. They are Okabe and Ito's colour-blind-safe colours."""

GENERATOR = "#E69F00"
CRITIC = "#0072B2"
OTHER = "#009E73"  # a third network, or real data
FAULT = "#D55E00"
EXTRA = "#CC79A7"
NEUTRAL = "#6B7280"
