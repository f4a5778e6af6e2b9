"""Plain records that every part shares. They import nothing else of ours."""
