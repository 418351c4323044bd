"""Turn thin counts into a decision you can defend."""


def __getattr__(name: str) -> object:
    """Load a public name, as listed in __init__.pyi, on first use.

    Even `lazy_loader` waits until then, so that a command handles Ctrl-C from its start.
    """
    import lazy_loader

    load, list_names, names = lazy_loader.attach_stub(__name__, __file__)
    globals().update(__getattr__=load, __dir__=list_names, __all__=names)
    return names if name == "__all__" else load(name)


def __dir__() -> list[str]:
    return sorted(__getattr__("__all__"))
