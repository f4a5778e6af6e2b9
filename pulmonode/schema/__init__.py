"""Plain records that every part shares. They import nothing else of ours, and only `findings` needs pydantic."""

DISCLAIMER = "Unverified research output. Not a certified medical device. Not for diagnosis."
