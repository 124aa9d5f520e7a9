"""A class of notebooks that do not fit on one card, beside a trainer."""
