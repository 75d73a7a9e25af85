class Error(RuntimeError):
    """The base of fxc's exceptions. Raised itself for a fault of the driver, the system or a kernel."""

    __module__ = "fxc"


class InputError(Error, ValueError):
    """The tensors were refused: a type, a size, a guard, an assertion or an index is wrong."""

    __module__ = "fxc"


class CancelledError(Error):
    """`Model.cancel` stopped the call. The message says if that left the state undefined."""

    __module__ = "fxc"


class LoadError(Error):
    """The library or its weights cannot be used, or not on the requested device."""

    __module__ = "fxc"


class CompileError(Error):
    """The compiler refused the model or an option. The message is the compiler's own."""

    __module__ = "fxc"


class ExportWarning(UserWarning):
    """`export` wrote what it traced, which may not be what was meant."""

    __module__ = "fxc"
