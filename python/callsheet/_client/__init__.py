"""`Client`, whose methods are kept in a mixin for each subject."""
