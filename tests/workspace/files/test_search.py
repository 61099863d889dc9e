import pytest

from sayso.workspace.files.search import SearchQuery, search

FILES = {
    ".gitignore": "*.log\nbuild/\n",
    "a.py": "price(item)\n",
    "src/b.ts": "Price(item, 2)\n",
    "src/c.log": "price(item)\n",
    "src/deep/d.py": "priceitem\n",
    "build/e.py": "price(item)\n",
}


@pytest.mark.parametrize(
    ("query", "start", "found"),
    [
        (SearchQuery("price(item)"), ".", ["a.py", "src/deep/d.py"]),
        (SearchQuery("price(item)", literal=True), ".", ["a.py"]),
        (SearchQuery("price(", ignore_case=True), ".", ["a.py", "src/b.ts"]),
        (SearchQuery("item"), "src", ["src/b.ts", "src/deep/d.py"]),
        (SearchQuery("item"), "src/c.log", ["src/c.log"]),
        (SearchQuery("item"), "build", ["build/e.py"]),
        (SearchQuery("item", glob="*.{ts,js}"), ".", ["src/b.ts"]),
        (SearchQuery("item", glob="!*.py"), ".", ["src/b.ts"]),
        (SearchQuery("item", glob="src/**/*.py"), "src", ["src/deep/d.py"]),
        (SearchQuery("item", limit=1), ".", ["a.py"]),
    ],
)
async def test_a_search_finds_what_was_asked_for(tmp_path, query, start, found):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list((await search(tmp_path, query, tmp_path / start)).files) == found
