"""The estimators, which validate and compose; they hold no numerical code."""
