"""Running histories as feature vectors, at a cost per step that does not grow with their length."""

from copy import deepcopy

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from hdpbench.agents.signature import fading
from hdpbench.agents.signature import histories as kernels
from hdpbench.agents.signature.backends import check_installed, load_backend
from hdpbench.agents.signature.backends.backend import Backend
from hdpbench.agents.signature.backends.native import Native
from hdpbench.agents.signature.fading import SignatureBank
from hdpbench.agents.signature.histories import PathConfig, SignatureState
from hdpbench.agents.signature.options import SignatureOptions
from hdpbench.agents.signature.words import count_terms, get_term_index, list_lyndon_words
from hdpbench.core.errors import UserError
from hdpbench.core.problem import BoolArray, Float64Array, Int64Array, Problem
from hdpbench.jit.kernels import specialize_kernel

MAX_TERMS = 100_000
"""Bounds memory use: evaluation keeps a few signatures for each of hundreds of episodes."""
DEFAULT_DEPTHS = range(2, 8)


class SignatureFeatures:
    """Signature features of a batch of histories, whose state `new_memory` allocates.

    With `actions`, the path has a channel for the action. The scaling is learned, so an agent lists this
    object among its `weights`.
    """

    checkpointed = ("peaks",)

    def __init__(self, problem: Problem, options: SignatureOptions, seed: int, actions: bool = False) -> None:
        self.channels, self.depth = self.validate(problem, options, actions)
        self._observation_size = problem.observation_size
        self.backend = load_backend(options.backend, self.channels, self.depth)
        self.banks = _create_banks(problem, options, self.backend)
        self.is_compiled = options.backend == "native" and not options.is_fading
        """Whether `histories.update_features` alone takes a step."""
        subwords = _index_subwords(self.banks if options.log_signature else [])
        self.size = len(subwords) or self.banks[-1].columns.stop
        """The number of features."""
        self.peaks = np.full(self.size if options.scaling else 0, kernels.MIN_SCALE)

        projection = _make_projection(problem.observation_space, options.projection, seed)
        basepoint = np.zeros(0)
        if options.basepoint is not False:
            point = np.full(problem.observation_size, 0.0 if options.basepoint is True else options.basepoint)
            basepoint = np.append(projection @ point if len(projection) else point, [0.0] * actions)
        self.path_config = PathConfig(
            basepoint=basepoint,
            projection=projection,
            subwords=subwords,
            scratch=np.zeros(subwords.shape[1:]),
            max_abs=self.peaks,
            action_increment=actions / problem.action_size,
            time_increment=options.time_channel / problem.effective_horizon,
            lead_lag=options.lead_lag,
            windowed=options.window is not None,
            chen_step=self.backend.step if isinstance(self.backend, Native) else 0,
        )
        segments = 1 if options.window is None else options.window - (options.basepoint is False)
        self._point_count = 1 + segments * (2 if options.lead_lag else 1)
        memory = self.new_memory(1)
        example = (memory, np.zeros((1, 1)), memory.steps, np.zeros(1, np.bool_), True, True)
        self._observe_kernel = specialize_kernel(kernels.update_features, self.path_config, *example)

    @staticmethod
    def validate(
        problem: Problem, options: SignatureOptions, actions: bool = False, max_terms: int = MAX_TERMS
    ) -> tuple[int, int]:
        """Return the signature's (channels, depth) on `problem`, or raise `UserError`. It is cheap."""
        check_installed(options.backend)
        if isinstance(options.basepoint, list) and len(options.basepoint) != problem.observation_size:
            raise UserError(f"basepoint has {len(options.basepoint)} numbers, not {problem.observation_size}")
        if options.window == 1 and options.basepoint is False:
            raise UserError("a window of one point has no signature without a basepoint")
        lead_count = min(problem.observation_size, options.projection) + actions
        channels = lead_count * (2 if options.lead_lag else 1) + options.time_channel
        depths = [depth for depth in DEFAULT_DEPTHS if count_terms(channels, depth) <= options.term_budget]
        depth = options.depth or max(depths, default=DEFAULT_DEPTHS[0])
        if (terms := count_all_terms(problem, options, channels, depth)) > max_terms:
            advice = ", or use fewer fading_rates or oscillation_terms" if options.is_fading else ""
            raise UserError(
                f"depth {depth} with {channels} channels gives {terms:,} signature terms, "
                f"and the limit is {max_terms:,}; lower depth or projection{advice}"
            )
        return channels, depth

    def new_memory(self, size: int) -> SignatureState:
        return SignatureState(
            path=np.zeros((size, self._point_count, self.channels)),
            steps=np.zeros(size, np.int64),
            signature=np.zeros((size, self.banks[-1].columns.stop)),
            features=np.zeros((size, self.size)),
        )

    def observe(
        self,
        memory: SignatureState,
        observation: Float64Array,
        first: BoolArray,
        training: bool,
        action: Int64Array | None = None,
        only_first: bool = False,
    ) -> Float64Array:
        """Add a point to each history, restarting those where `first` is set.

        The result is `memory.features`, which the next call overwrites. The scaling adapts in `training`.
        """
        # The kernels do not check shapes. Without an action channel they never read `action`.
        size = len(memory.steps)
        observation = np.ascontiguousarray(observation, np.float64).reshape(size, self._observation_size)
        first = np.ascontiguousarray(first, np.bool_).reshape(size)
        action = (
            np.ascontiguousarray(action, np.int64).reshape(size)
            if self.path_config.action_increment
            else memory.steps
        )
        if self.is_compiled:
            self._observe_kernel(
                self.path_config, memory, observation, action, first, not only_first, training
            )
            return memory.features
        kernels.append_points(self.path_config, memory, observation, action, first, not only_first)
        is_advancing = first | (not only_first)
        self.banks[0].extend(memory.signature, memory.path, is_advancing)
        for bank in self.banks[1:]:
            bank.extend(memory.signature, fading.create_mode_paths(observation, is_advancing), is_advancing)
        kernels.write_features(self.path_config, memory, training)
        return memory.features

    def peek(
        self, memory: SignatureState, observation: Float64Array, action: Int64Array | None = None
    ) -> Float64Array:
        """The features after one more observation, as needed at a truncation. `memory` is unchanged."""
        first = np.zeros(len(observation), np.bool_)
        return self.observe(deepcopy(memory), observation, first, False, action)


def count_all_terms(problem: Problem, options: SignatureOptions, channels: int, depth: int) -> int:
    """The terms of every signature that `options` ask for, given the result of `validate`."""
    mode_terms = fading.count_modes(problem, options) * fading.count_mode_terms(problem, options)
    return len(options.fading_rates) * count_terms(channels, depth) + mode_terms


def _create_banks(problem: Problem, options: SignatureOptions, backend: Backend) -> list[SignatureBank]:
    """The path's signatures at each rate, and then any exponentially weighted ones."""
    banks = [SignatureBank(backend, np.array(options.fading_rates), 0)]
    if count := fading.count_modes(problem, options):
        backend = load_backend(options.backend, 2 * problem.observation_size, options.oscillation_depth)
        rates = fading.compute_mode_rates(count, problem.effective_horizon)
        banks.append(SignatureBank(backend, rates, banks[0].columns.stop))
    return banks


def _make_projection(space: Box, channels: int, seed: int) -> Float64Array:
    """Random orthonormal rows, applied to the observation in units of its bounds where those are finite."""
    size = space.shape[0]
    if size <= channels:
        return np.zeros((0, size))
    directions, _ = np.linalg.qr(np.random.default_rng(seed).standard_normal((size, channels)))
    bounds = np.maximum(abs(space.low), abs(space.high))
    is_bounded = (bounds > 0) & (bounds < np.finfo(np.float32).max)
    return np.ascontiguousarray(directions.T / np.where(is_bounded, bounds, 1))


def _index_subwords(banks: list[SignatureBank]) -> NDArray[np.int32]:
    max_depth = max((bank.backend.depth for bank in banks), default=0)
    tables = [np.zeros((0, max_depth, max_depth), np.int32)]
    for bank in banks:
        channels, columns = bank.backend.channels, bank.columns
        words = list_lyndon_words(channels, bank.backend.depth)
        table = np.full((len(words), max_depth, max_depth), -1, np.int32)
        for indices, word in zip(table, words, strict=True):
            for start in range(len(word)):
                for end in range(start, len(word)):
                    indices[start, end] = get_term_index(word[start : end + 1], channels)
        offsets = range(columns.start, columns.stop, bank.backend.terms)
        tables += [np.where(table < 0, table, table + offset) for offset in offsets]
    return np.concatenate(tables)
