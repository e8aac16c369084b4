"""What `cco serve` and `cco mcp` are told, by flags or by one TOML file."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from cco._checks import quote
from cco._gate.health import MAX_WAIT

MAX_FILE_BYTES = 2**20
MAX_BODY_BYTES = 16 * 2**20

Rate = float | str  # 0.02 or "2%"


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class BudgetTable(_Table):
    """The arguments of a `Budget`."""

    rate: Rate
    per: Literal["step", "episode"] = "step"
    burst: float | None = None
    head_start: float | None = None
    pending: int | None = None
    expire_after: int | None = None
    kind: str | None = None
    group_rate: Rate | None = None


class AuditTable(_Table):
    """The arguments of an `AdaptiveAudit`, or of an `Audit` if `share` is a rate."""

    share: Rate = "adaptive"
    kind: Literal["ask", "after"] = "ask"
    miss: float = 0.0
    confidence: float = 0.95


class Settings(_Table):
    """docs/reference/http.md describes each key. `cco mcp` ignores those from `host` on."""

    store: str = "oversight.db"
    budget: list[BudgetTable] = Field(default=[BudgetTable(rate=0.05)], min_length=1)
    audit: AuditTable = AuditTable()
    timeout: float | None = None
    overseers: list[str] = Field(default=["tool-calls"], min_length=1)
    tiers: dict[str, str] = {}
    effects: str | dict[str, Any] | None = None
    fitted: str | None = None
    shadow: bool = False
    keep_vetoes: bool = False
    floor: bool = True

    host: str = Field(default="127.0.0.1", min_length=1)  # to a socket, "" means every address
    port: int = Field(default=8000, ge=0, le=65535)
    tokens: str | None = None
    webhook: str | None = None
    max_body: int = Field(default=MAX_BODY_BYTES, ge=1024)
    max_wait: float = Field(default=MAX_WAIT, gt=0)

    @field_validator("budget", mode="before")
    @classmethod
    def _as_budget_tables(cls, given: object) -> list[object]:
        budgets = given if isinstance(given, list) else [given]
        return [one if isinstance(one, dict) else {"rate": one} for one in budgets]

    @field_validator("audit", mode="before")
    @classmethod
    def _as_audit_table(cls, given: object) -> object:
        return given if isinstance(given, dict) else {"share": given}

    @classmethod
    def load(cls, file: Path | None, flags: Mapping[str, Any]) -> Self:
        """A flag replaces the file's key of the same name, but tiers are added to the file's."""
        saved = cls._checked(_read(file), f"{file}: ") if file else cls()
        given = saved.model_dump(exclude_unset=True) | dict(flags)
        if "tiers" in flags:
            given["tiers"] = saved.tiers | flags["tiers"]
        return cls._checked(given, "")

    @classmethod
    def _checked(cls, given: dict[str, Any], where: str) -> Self:
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            first = error.errors()[0]
        # After a key's name, pydantic puts those of a union's types.
        key = ".".join(str(part) for part in first["loc"] if part not in ("float", "str"))
        if first["type"] == "extra_forbidden":
            raise ValueError(f"{where}there is no setting {quote(key)}")
        raise ValueError(f"{where}{key}: {first['msg'].lower()}")


def _read(file: Path) -> dict[str, Any]:
    """Paths in it are relative to its folder, so that any command finds the same store."""
    try:
        with file.open("rb") as opened:
            data = opened.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ValueError(f"cannot read {file}: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"{file} is over the limit of {MAX_FILE_BYTES:,} bytes")
    try:
        saved = tomllib.loads(data.decode("utf-8-sig"))
    except RecursionError:
        raise ValueError(f"{file} is nested too deeply") from None
    except ValueError as error:
        raise ValueError(f"{file} is not valid TOML: {error}") from None
    if not saved:  # as after a failed copy, which must not quietly drop the tiers
        raise ValueError(f"{file} has no settings")
    saved.setdefault("store", Settings().store)
    for key in ("store", "effects", "fitted", "tokens"):
        if isinstance(path := saved.get(key), str) and path and "://" not in path:
            saved[key] = str(file.parent / Path(path).expanduser())
    return saved
