"""The stage contract, and what runs stages."""
