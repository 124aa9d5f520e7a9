"""`%gpushare` and `%%gpushare`: their words, and tab completion."""
