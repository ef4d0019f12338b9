"""What the blocks of a study file have in common: a base model, and how values are read."""

from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
)

from search_spaces.file.document import is_off


def _distinct(values: list[Any]) -> list[Any]:
    for value in values:
        if values.count(value) > 1:
            raise ValueError(f"{value} is listed twice")
    return values


OFF_IS_NONE = BeforeValidator(lambda value: None if is_off(value) else value)
OFF_IS_EMPTY = BeforeValidator(lambda value: {} if is_off(value) else value)
OFF_IS_ZERO = BeforeValidator(lambda value: 0 if is_off(value) else value)
ON_IS_EMPTY = BeforeValidator(lambda value: {} if value in (True, "on", "yes") else value)
ONE_IS_A_LIST = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
DISTINCT = AfterValidator(_distinct)

Rate = Annotated[float, Field(gt=0, lt=1)]
Keys = Annotated[dict[str, Any], OFF_IS_EMPTY]


class FileModel(BaseModel):
    """The base of each block of a study file: frozen, and refusing unknown keys."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_true(cls, value: Any, info: ValidationInfo) -> Any:
        """Refuse `true` where a value is needed, which pydantic would read as the number 1."""
        field = cls.model_fields[str(info.field_name)]
        takes_true = field.annotation in (bool, bool | None) or ON_IS_EMPTY in field.metadata
        if value is True and not takes_true:
            raise ValueError("it needs a value, not true")
        return value
