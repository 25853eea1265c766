"""Walking, copying and pickling the user's data."""
