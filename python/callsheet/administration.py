"""The client's methods for looking at and managing the cluster."""


class AdministrationMixin:
    pass
