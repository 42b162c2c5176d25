"""What `#nvvm.target` and `#rocdl.target` share: `<key = value, ...>`, all keys optional."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, IntegerAttr, StringAttr, i64
from xdsl.ir import Attribute, ParametrizedAttribute
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.hints import isa


def target_defaults(triple: str, chip: str, **more: Attribute) -> Mapping[str, Attribute]:
    return {
        "O": IntegerAttr(2, i64),
        "triple": StringAttr(triple),
        "chip": StringAttr(chip),
        "features": StringAttr(""),
        "flags": DictionaryAttr({}),
        "link": ArrayAttr(()),
        **more,
    }


class GpuTargetAttr(ParametrizedAttribute):
    DEFAULTS: ClassVar[Mapping[str, Attribute]]

    settings: DictionaryAttr
    """Those that differ from `DEFAULTS`."""

    def __init__(self, chip: str | None = None, features: str | None = None) -> None:
        given = {"chip": chip, "features": features}
        settings = {key: StringAttr(text) for key, text in given.items() if text is not None}
        super().__init__(self._without_defaults(settings))

    @classmethod
    def _without_defaults(cls, settings: Mapping[str, Attribute]) -> DictionaryAttr:
        kept = DictionaryAttr({key: v for key, v in settings.items() if v != cls.DEFAULTS[key]})
        # The default chip prints and compares as no chip does, as in MLIR, yet it was asked for.
        vars(kept)["names_chip"] = "chip" in settings
        return kept

    def _text(self, key: str) -> str:
        value = self.settings.data.get(key, self.DEFAULTS[key])
        assert isinstance(value, StringAttr)
        return value.data

    @property
    def chip(self) -> str:
        return self._text("chip")

    @property
    def names_chip(self) -> bool:
        return vars(self.settings).get("names_chip", "chip" in self.settings.data)

    @property
    def features(self) -> str:
        """LLVM's, separated by commas, such as `+wavefrontsize64`."""
        return self._text("features")

    def verify(self) -> None:
        level = self.settings.data.get("O")
        if isa(level, IntegerAttr) and not 0 <= level.value.data <= 3:
            raise VerifyException("The optimization level must be a number between 0 and 3.")
        for key in "triple", "chip":
            if not self._text(key):
                raise VerifyException(f"The target {key} cannot be empty.")

    @classmethod
    def parse_parameters(cls, parser: AttrParser) -> Sequence[Attribute]:
        settings: dict[str, Attribute] = {}

        def parse_setting() -> None:
            start = parser.pos
            key = parser.parse_identifier()
            if key not in cls.DEFAULTS or key in settings:
                known = ", ".join(cls.DEFAULTS)
                parser.raise_error(f"duplicate or unknown key '{key}'; the keys are {known}", start)
            parser.parse_punctuation("=")
            settings[key] = parser.parse_attribute()
            if type(settings[key]) is not type(cls.DEFAULTS[key]):
                parser.raise_error(
                    f"expected a value such as {cls.DEFAULTS[key]} for '{key}'", start
                )

        parser.parse_optional_comma_separated_list(parser.Delimiter.ANGLE, parse_setting)
        return [cls._without_defaults(settings)]

    def print_parameters(self, printer: Printer) -> None:
        def print_setting(key: str) -> None:
            printer.print_string(f"{key} = ")
            if isa(value := self.settings.data[key], IntegerAttr):
                value.print_without_type(printer)
            else:
                printer.print_attribute(value)

        if self.settings.data:
            with printer.in_angle_brackets():
                printer.print_list(self.settings.data, print_setting)
