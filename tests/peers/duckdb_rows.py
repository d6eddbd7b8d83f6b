"""Prints each row of Parquet files as a line of JSON, as DuckDB reads it.

duckdb_rows.py FILE_OR_PATTERN
"""

import sys

import duckdb

QUERY = """
    SELECT json_object(
        'position', position, 'ord', ord, 'index', index, 'time', epoch_us(time), 'system', system,
        'key', key, 'filter_keys', filter_keys, 'payload', payload::varchar, 'hash', hash,
        'job', payload ->> '$.Allocation.JobID', 'time_type', typeof(time))
    FROM read_parquet(?)
"""


def main(path: str) -> None:
    # Left to itself, DuckDB downloads the extensions that it lacks.
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    for (row,) in database.execute(QUERY, [path]).fetchall():
        print(row)


if __name__ == "__main__":
    main(sys.argv[1])
