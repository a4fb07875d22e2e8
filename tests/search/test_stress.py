from support import run_script


def test_a_short_stress_run():
    result = run_script("from search import stress; stress.main()", "--operations", "40000")
    assert "40,000 operations" in result.stdout
