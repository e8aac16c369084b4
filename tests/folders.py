from pathlib import Path

TESTS = Path(__file__).parent
ROOT, FIXTURES = TESTS.parent, TESTS / "fixtures"
