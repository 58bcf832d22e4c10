"""A drawn workbook of flats and their prices, for the tutorial."""

import random
from pathlib import Path

from mptrain.runtime.files import write_whole

HEADER = ("building", "area", "floor", "district", "price")
# Each sheet's rows, and whether they have a price.
SHEETS = {"Sold": (600, True), "Later": (150, True), "Offers": (5, False)}
PRICES_PER_AREA = {"centre": 4000, "park": 2500, "suburb": 2500}
FLATS_IN_A_BUILDING = 3
MAKER = "mptrain demo"


def write_workbook(path: Path) -> None:
    import openpyxl  # Slow to import.

    draw = random.Random(0)
    book = openpyxl.Workbook(write_only=True)
    book.properties.creator = MAKER
    for name, (count, is_priced) in SHEETS.items():
        width = len(HEADER) if is_priced else len(HEADER) - 1
        sheet = book.create_sheet(name)
        sheet.append(HEADER[:width])
        for number in range(count):
            building = f"{name} {number // FLATS_IN_A_BUILDING}"
            area = draw.randint(30, 140)
            district = draw.choice(list(PRICES_PER_AREA))
            price = round(area * PRICES_PER_AREA[district] * draw.gauss(1, 0.06))
            sheet.append((building, area, draw.randint(0, 8), district, price)[:width])
    with write_whole(path) as file:
        book.save(file)


def is_demo_workbook(path: Path) -> bool:
    """Whether `write_workbook` wrote a file, and no spreadsheet program has saved it since."""
    import zipfile

    try:
        with zipfile.ZipFile(path) as archive:
            properties = archive.read("docProps/core.xml")
    except (zipfile.BadZipFile, KeyError):
        return False
    return MAKER.encode() in properties and b"lastModifiedBy" not in properties
