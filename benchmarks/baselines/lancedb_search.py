"""LanceDB's exact search for one vector's top ten. It runs in LanceDB's own environment.

python lancedb_search.py IMAGES.parquet QUERY.npy FOLDER
"""

import json
import sys
import timeit

import lancedb
import numpy as np
import pyarrow.parquet as pq

images, query = pq.ParquetFile(sys.argv[1]), np.load(sys.argv[2])
database = lancedb.connect(sys.argv[3])
table = database.create_table("images", images.iter_batches(), schema=images.schema_arrow)


def search():
    found = table.search(query).distance_type("dot").select(["image_id", "_distance"]).limit(10)
    return found.to_arrow()["image_id"].to_pylist()


print(json.dumps([min(timeit.repeat(search, number=1, repeat=5)), search()]))
