import io

import numpy as np

import jsparse as js

REAL = "%%MatrixMarket matrix coordinate real general\n"


def read(data, extension=".mtx", **options):
    data = data.encode() if isinstance(data, str) else data
    return js.load(io.BytesIO(data), extension=extension, **options)


def written(a, extension):
    js.save(file := io.BytesIO(), a, extension=extension)
    return file.getvalue()


def members_of(data):
    return dict(np.load(io.BytesIO(data)))


def archived(members, save=np.savez):
    save(file := io.BytesIO(), **members)
    return file.getvalue()
