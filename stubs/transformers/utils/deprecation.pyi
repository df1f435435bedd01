def deprecate_kwarg(old_name, version=None, new_name=None, *args, **options):
    def decorate(function):
        def wrapper(*args, **kwargs):
            if new_name is not None and old_name in kwargs:
                kwargs[new_name] = kwargs.pop(old_name)
            return function(*args, **kwargs)

        return wrapper

    return decorate
