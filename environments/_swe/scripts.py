"""The programs that run in a task's interpreter, which may be old, and need not have cco.

They report results as lines of JSON, apart from the output, so that nothing printed can pass
for a result.
"""

PROBE = """
import sys
del sys.path[0]
import importlib.util, json, site
prefixes, has_pytest = [sys.prefix, sys.base_prefix], bool(importlib.util.find_spec("pytest"))
print(json.dumps([sys.executable, site.getuserbase(), prefixes, sys.path, has_pytest]))
"""

# A pytest plugin, for a program that defines `tell` and `run`.
_REPORTER = """
class Reporter:
    def pytest_collectreport(self, report):
        if not report.passed:
            tell("test", run, report.nodeid, report.outcome)
    def pytest_collection_finish(self, session):
        for item in session.items:
            tell("test", run, item.nodeid.replace("::()::", "::"), "collected")
    def pytest_runtest_logreport(self, report):
        result = "xfailed" if report.skipped and hasattr(report, "wasxfail") else report.outcome
        decides = report.skipped or (report.passed and report.when == "call")
        if report.failed or (decides and not hasattr(report, "context")):  # as a subtest has
            tell("test", run, report.nodeid.replace("::()::", "::"), result)
    def pytest_exception_interact(self, call):
        if call.excinfo.errisinstance(MemoryError):
            tell("limit", "memory")
"""

# The sitecustomize of every Python that a test command starts. It waits for a runner's import.
HOOKS = (
    _REPORTER
    + """
import os, sys
from json import dumps
from os import close, open as open_file, write

run = int(os.environ.get("CCO_RUN", -1))
results = os.path.join(os.path.dirname(os.path.dirname(__file__)), "results-%d" % run)
def tell(*words):
    if run >= 0:
        file = open_file(results, os.O_WRONLY | os.O_APPEND)
        write(file, (dumps(words) + "\\n").encode())
        close(file)

def report(kind, method, result, name):
    original = getattr(kind, method)
    def reporting(self, *given, **named):
        test = name(self, *given, **named)
        if test:
            tell("test", run, test, result)
        if any(type(one) is tuple and one and one[0] is MemoryError for one in given):
            tell("limit", "memory")
        return original(self, *given, **named)
    setattr(kind, method, reporting)

def watch_pytest(module):  # which is one of its own plugins
    for hook in vars(Reporter):
        if hook.startswith("pytest_"):
            setattr(module, hook, getattr(Reporter(), hook))

def watch_unittest(module):
    def name(self, test, *rest, **named):
        try:
            test = test.test_case if type(test).__name__ == "_SubTest" else test
            if type(test).__name__ == "_FailedTest":  # stands for a module that does not import
                return test._testMethodName + "\\n"
            return test.id() + "\\n" + (test.shortDescription() or "").strip()
        except (AttributeError, TypeError):  # the tests of a test runner pass it fakes
            return None
    for method, result in dict(
        startTest="collected", addSuccess="passed", addExpectedFailure="xfailed",
        addSkip="skipped", addFailure="failed", addError="failed", addUnexpectedSuccess="failed",
    ).items():
        report(module.TestResult, method, result, name)
    failed = lambda self, test, subtest, err: err and name(self, test)
    report(module.TestResult, "addSubTest", "failed", failed)

def watch_sympy(module):
    def name(self, *rest, **named):
        function = getattr(getattr(self, "_active_f", None), "__name__", None)
        return function and "%s::%s" % (self._active_file, function)
    for method, result in dict(
        test_pass="passed", test_xpass="passed", test_xfail="xfailed", test_skip="skipped",
        test_fail="failed", test_exception="failed",
    ).items():
        if hasattr(module, "PyTestReporter"):
            report(module.PyTestReporter, method, result, name)
    if hasattr(module, "PyTestReporter"):
        report(module.PyTestReporter, "import_error", "failed", lambda self, file, error: file)

class Watcher:
    runners = {
        "_pytest.runner": watch_pytest, "unittest.result": watch_unittest,
        "sympy.testing.runtests": watch_sympy, "sympy.utilities.runtests": watch_sympy,
    }
    def find_spec(self, name, path=None, target=None):
        if name not in self.runners:
            return None
        from importlib.machinery import PathFinder
        spec = PathFinder.find_spec(name, path)
        if spec is not None:
            load = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (load(module), self.runners[name](module))
        return spec

sys.meta_path.insert(0, Watcher())
for name in set(Watcher.runners) & set(sys.modules):  # a .pth file has imported it
    Watcher.runners[name](sys.modules[name])
"""
)

DRIVER = (
    _REPORTER
    + """
import sys
del sys.path[0]  # nothing is imported from the copy until pytest is loaded
import gc, importlib, json, os, re, resource, shlex, shutil, signal, subprocess, threading, time
with open("job.json") as file:
    job = json.load(file)
folder, pipe = os.getcwd(), int(sys.argv[1])
def tell(*words):
    os.write(pipe, (json.dumps(words) + "\\n").encode())
def limit(kind, most):
    hard = resource.getrlimit(kind)[1]
    resource.setrlimit(kind, (most if hard < 0 else min(most, hard),) * 2)
def watch_memory():
    while resource.getrusage(resource.RUSAGE_SELF).ru_maxrss <= job["memory"]:
        time.sleep(0.02)
    tell("limit", "memory")
limit(resource.RLIMIT_CORE, 0)
limit(resource.RLIMIT_FSIZE, job["file_size"])
if sys.platform != "darwin":  # which does not enforce it
    limit(resource.RLIMIT_AS, job["memory"])
if not any(command for _, command, _ in job["runs"]):
    gc.disable()
    import pytest, _pytest.config
    for name in _pytest.config.default_plugins:  # once, for all the runs
        importlib.import_module("_pytest." + name)
    getattr(gc, "freeze", int)()
    gc.enable()

def run_pytest(tests):
    class Selector(Reporter):
        @pytest.hookimpl(tryfirst=True)
        def pytest_load_initial_conftests(self):
            tell("ready")
        def pytest_collection_modifyitems(self, items):
            stems = {name.split("[")[0] for name in tests or ()}
            def wanted(item):
                parts = item.nodeid.replace("::()::", "::").split("[")[0].split("::")
                names = ["::".join(parts[:n + 1]) for n in range(len(parts))]
                return not stems.isdisjoint(names + [names[-1].split(" ")[0]])
            items[:] = [item for item in items if not tests or wanted(item)]
    files = sorted({name.split("::")[0] for name in tests or ()})
    options = "-qs --tb=line --rootdir=. --maxfail=0 --continue-on-collection-errors"
    if job["bare"]:
        options += " -p no:cacheprovider --assert=plain"
    arguments = options.split() + ["./" + name for name in files if os.path.exists(name)]
    if pytest.main(arguments, [Selector()]) in (0, 1, 5):
        tell("finished", run)

def call(words, *first_on_path, **variables):
    words = list(words)
    while len(words) > 1 and re.match(r"[A-Za-z_]\\w*=", words[0]):
        variables.update([words.pop(0).split("=", 1)])
    own = [os.path.abspath(p) for p in variables.get("PYTHONPATH", "").split(":") if p]
    variables["PYTHONPATH"] = ":".join(list(first_on_path) + own + [os.environ["PYTHONPATH"]])
    if words[0] in ("python", "python3"):
        words[0] = sys.executable
    elif words[0] == "pytest":
        words[:0] = [sys.executable, "-m"]
    elif words[0].endswith(".py"):
        words[:0] = [sys.executable]
    try:
        return subprocess.call(words, env=dict(os.environ, **variables))
    except (OSError, ValueError) as error:
        print("cannot run %s: %s" % (words[0], error))
        return 127

def run_command(words):
    with open("%s/results-%d" % (folder, run), "w+b") as results:
        root = shlex.quote("--rootdir=" + os.getcwd())  # where pytest's ids begin
        status = call(words, folder + "/hooks", CCO_RUN=str(run), PYTEST_ADDOPTS=root)
        with open(pipe, "wb", closefd=False) as channel:
            shutil.copyfileobj(results, channel)
    if status >= 0:  # and otherwise a signal ended it
        tell("exited", run, status)

signal.signal(signal.SIGALRM, lambda *_: os.killpg(0, signal.SIGKILL))
signal.alarm(int(job["time"]) + 10)  # in case the caller was killed
if not job["bare"]:  # the repository's own plugins load before the hook above
    tell("ready")
for run, (tests, command, build) in enumerate(job["runs"]):
    if tests == []:
        tell("finished", run)
        continue
    try:
        child = os.fork()
    except OSError as error:
        tell("broken")
        sys.exit(error)
    if not child:
        if sys.platform == "darwin":
            threading.Thread(target=watch_memory, daemon=True).start()
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        os.chdir(str(run))
        sys.path[:0] = roots = [p for p in map(os.path.abspath, (".", "src")) if os.path.isdir(p)]
        os.environ["PYTHONPATH"] = ":".join(roots + [os.environ["PYTHONPATH"]])
        if not build or call(build) == 0:
            run_command(command) if command else run_pytest(tests)
        os._exit(0)
    status = os.waitpid(child, 0)[1]
    if os.WIFSIGNALED(status) and os.WTERMSIG(status) == signal.SIGXFSZ:
        tell("limit", "file size")
"""
)
