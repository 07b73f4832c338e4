"""Every setting, with its range, default and description. None stands for `auto`."""

import re
from typing import Annotated, Any, Literal, Self, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationInfo,
    field_validator,
)

from distrl.plugins import is_path

Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0, le=1e9)]
Count = Annotated[int, Field(ge=1, le=10**12)]
Few = Annotated[int, Field(ge=1, le=4096)]


class Section(BaseModel):
    """A frozen group of settings that takes values as people type them."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )

    @field_validator("*", mode="before")
    @classmethod
    def _as_typed(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[str(info.field_name)].annotation
        kinds = (annotation, *get_args(annotation))
        if isinstance(value, bool) and bool not in kinds:
            return str(value)  # else `true` would pass for the number 1
        if isinstance(value, str):
            word = value.strip().lower().replace("-", "_")
            if word in ("auto", "none") and type(None) in kinds:
                return None
            if any(get_origin(kind) is Literal for kind in kinds):
                return word
        return value


def _listed(value: Any) -> Any:
    if isinstance(value, str):
        return [name.strip() for name in re.split("[,;]", value) if name.strip()]
    return value if isinstance(value, list | tuple) else [] if value is None else [value]


def _kind(name: str) -> str:
    """Our own names ignore case and hyphens; an import path is left as written."""
    return name.strip() if is_path(name) else name.strip().lower().replace("-", "_")


Names = Annotated[tuple[str, ...], BeforeValidator(_listed), Field(max_length=1024)]
Kind = Annotated[str, AfterValidator(_kind)]
Kinds = Annotated[tuple[Kind, ...], BeforeValidator(_listed), Field(max_length=64)]
Arguments = dict[str, JsonValue]


class Run(Section):
    """The budget, the seed, and how the run is carried out."""

    agent: Literal["deep", "tabular"] = "deep"
    """deep (actors, replay and a learner) or tabular (a Q-table in a single actor)."""
    steps: Count | None = None
    """Budget in agent steps, over all games and launches. Offline, it counts updates."""
    minutes: Positive | None = None
    """Budget in wall-clock minutes, over all launches."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Seeds the weights, the envs and all sampling."""
    driver: Literal["ray", "local"] = "ray"
    """ray (roles are Ray actors) or local (in turn in this process, reproducibly)."""
    init_from: str | None = None
    """RUN_DIR, RUN_DIR@best or RUN_DIR@STEP: weights to start from, matched by game name."""
    accept_code_change: bool = False
    """Resumes although your own code, such as a loss or an env, was edited. That is recorded."""
    checkpoint_seconds: Positive = 120
    """Time between checkpoints."""
    keep_checkpoints: Annotated[int, Field(ge=2, le=10**6)] = 2
    """How many of the newest checkpoints stay."""
    snapshot_steps: Count | None = None
    """If set, the weights are kept every this many steps, for `--step N`."""
    loggers: Kinds = ("tensorboard",)
    """Where curves go: tensorboard, wandb, mlflow or module:Class, separated by commas."""
    log_seconds: Positive = 5
    """Time between TensorBoard points and plain progress lines."""
    hang_seconds: Positive = 30
    """A role whose call is this much overdue is restarted."""
    stall_seconds: Positive = 900
    """The run fails after this long without a step or an update."""
    placement_seconds: Positive = 60
    """How long a role may wait for cluster resources; lengthen it for autoscaling."""


class Env(Section):
    """The games, and how they are played."""

    games: Annotated[Names, Field(min_length=1)] = ("pong",)
    """Atari games, variants, suites, Gymnasium ids or module:Class, separated by commas."""
    kwargs: Arguments = {}
    """Arguments for gymnasium.make, or for Wordle, chess or the robot."""
    wrappers: Annotated[Names, Field(max_length=64)] = ()
    """Gymnasium wrappers as module:Class, innermost first, separated by commas."""
    wrapper_kwargs: Arguments = {}
    """Arguments for the wrappers, as in env.wrapper_kwargs.ClipReward.max_reward=1."""
    sticky: Share = 0.25
    """Atari: the chance that a frame repeats the previous action."""
    full_actions: bool = False
    """Atari: every game has all 18 actions, and not only those that it uses."""
    noops: Annotated[int, Field(ge=0, le=1000)] = 0
    """Atari: each game starts with a random number of idle frames, from 1 to this many."""
    screens: Literal["pooled", "single", "jpeg"] = "pooled"
    """Atari: a frame is the maximum of two screens, the last alone, or the last after JPEG."""
    roms: str | None = None
    """Atari: a folder of ROMs, such as pong.bin, that replace ALE's own."""
    legacy_roms: Names = ()
    """Atari: games to play only on the ROMs of atari-py 0.2.5. Imported data sets this."""
    max_frames: Annotated[int, Field(ge=4, le=10**9)] = 108_000
    """Cuts Atari games short. If changed, a Gymnasium env with no limit gets a quarter in steps."""

    @property
    def max_steps(self) -> int | None:
        """The cut for a Gymnasium env with no limit of its own, which Atari's default is not."""
        is_default = self.max_frames == Env.model_fields["max_frames"].default
        return None if is_default else self.max_frames // 4


class Actors(Section):
    """The processes that play."""

    count: Few | None = None
    """Actors. Auto: from the machine; on a cluster, as many as fit, following the nodes."""
    envs: Few | None = None
    """About how many envs an actor steps at once."""
    envs_per_game: Few | None = None
    """An actor's envs of each game that it plays. Auto: the run's envs, spread over the games."""
    threads: Few | None = None
    """Cores of each actor."""
    inference: Literal["cpu", "gpu", "service"] | None = None
    """cpu, gpu, or service (one batching role). Auto: cpu, unless timing shows that a GPU pays."""


class Explore(Section):
    """How actors choose random actions."""

    kind: Literal["anneal", "ladder", "random"] = "anneal"
    """anneal (epsilon falls from 1 to `end`), ladder (by env, as in Ape-X) or random."""
    end: Share = 0.01
    """The annealed epsilon's final value."""
    steps: Count | None = None
    """Agent steps per game over which epsilon falls. Auto: see `share`."""
    share: Annotated[float, Field(gt=0, le=1)] = 0.1
    """The share of the budget over which epsilon falls, when `steps` is auto."""
    repeat: Annotated[float, Field(ge=1, le=1000)] = 1
    """The mean number of steps for which a random action is held. Epsilon counts them all."""


class Replay(Section):
    """What the replay holds, and how it is sampled."""

    capacity: Count = 1_000_000
    """Transitions held, over all games and shards."""
    warmup: Annotated[int, Field(ge=0, le=10**12)] = 5_000
    """Agent steps of random play before learning starts."""
    samples_per_step: Annotated[float, Field(gt=0, le=10_000)] = 4
    """The replay ratio: samples trained on per agent step."""
    window: Count | None = None
    """How many samples the learner may owe before actors wait. Auto: about 2 s of its work."""
    n_step: Annotated[int, Field(ge=1, le=64)] = 3
    """Steps in a return."""
    gamma: Annotated[float, Field(ge=0, le=1)] = 0.99
    """The discount."""
    clip_rewards: bool | None = None
    """Train on rewards clipped to [-1, 1]; scores stay raw. Auto: on Atari."""
    stop_at_life_loss: bool = False
    """Atari: a lost life ends the return, while the game goes on."""
    priority_exponent: Share = 0.5
    """Samples are drawn in proportion to |TD error| to this power; 0 is uniform."""
    importance_exponent: Share | None = None
    """How much of prioritisation's bias the loss weights undo. Auto: 0.4 if clipping, else 1."""
    shards: Annotated[int, Field(ge=1, le=256)] = 1
    """Ray actors that share the replay."""


class Learner(Section):
    """How the network is updated."""

    batch_size: Annotated[int, Field(ge=1, le=65_536)] = 128
    """Samples per update, over all learners."""
    games_per_batch: Few | None = None
    """Games that share a batch, taking turns. Auto: all on a GPU, at most 5 on a CPU."""
    loss: Kind | None = None
    """The learning rule: one of distrl's, or module:Class. Auto: the task's, mostly q_learning."""
    loss_kwargs: Arguments = {}
    """Arguments for the loss."""
    optimiser: Literal["adam", "adamw", "muon"] = "adam"
    """adam, adamw, or muon (whitens the steps of the torso's matrices; Adam takes the rest)."""
    lr: Positive | None = None
    """The learning rate. Auto: 6.25e-5 for mse, else 2.5e-4."""
    warmup_updates: Annotated[int, Field(ge=0, le=10**9)] = 0
    """The learning rate rises linearly from 0 over this many updates."""
    final_lr_scale: Share = 1
    """The learning rate falls linearly over the budget, to this share of itself."""
    adam_eps: Positive | None = None
    """Adam's epsilon. Auto: 1.5e-4 for mse, else 3.125e-4."""
    weight_decay: Share = 0
    """adamw, muon: each update shrinks the torso's matrices by this times the learning rate."""
    max_grad_norm: Positive | None = None
    """Clips the gradient's norm, if set."""
    target_updates: Count = 500
    """Updates between copies to the target network."""
    double: bool = True
    """The online network picks the bootstrap action."""
    targets: Literal["q_learning", "sarsa"] = "q_learning"
    """q_learning (bootstrap from the best action) or sarsa (from the one that was taken)."""
    cql: Annotated[float, Field(ge=0, le=1e6)] = 0
    """The weight of conservative Q-learning's penalty on actions that the data did not take."""
    device: Literal["cpu", "cuda"] | None = None
    """cpu or cuda. Auto: cuda, if there is a GPU."""
    precision: Literal["float32", "bfloat16"] | None = None
    """float32 or bfloat16, for the torso. Auto: bfloat16 for Atari, if the hardware has it."""
    compile: bool = True
    """On CUDA: run the update through torch.compile."""
    threads: Few | None = None
    """Cores of each learner: for the update on a CPU, or to feed a GPU."""
    buffer_gb: Positive | None = None
    """The most memory for each learner's decoded frames. Auto: from what its device has free."""
    count: Annotated[int, Field(ge=1, le=256)] = 1
    """Data-parallel learners."""


class Head(Section):
    """How the network represents a value."""

    kind: Kind = "hl_gauss"
    """hl_gauss, two_hot, one_hot, c51, mse, softmax_mse, or module:Class."""
    v_min: Annotated[float, Field(ge=-1e9, le=1e9)] | None = None
    """The histogram's low end. Auto: as far below 0 as the automatic `v_max` is above."""
    v_max: Annotated[float, Field(ge=-1e9, le=1e9)] | None = None
    """Its high end. Auto: beyond any return of clipped rewards, or of 100 typical ones a step."""
    squash: Annotated[float, Field(ge=0, le=1e9)] | None = None
    """Bins are even in asinh(value / squash); 0 is even bins. Auto: 0.5 on the auto range."""
    scale_rewards: bool | None = None
    """Learn in units of each game's typical reward. Auto: if rewards are raw and the range auto."""
    bins: Annotated[int, Field(ge=2, le=4096)] = 51
    """Bins of the value histogram."""
    sigma_ratio: Annotated[float, Field(gt=0, le=100)] = 0.75
    """HL-Gauss: the target's standard deviation, in bin widths."""
    kwargs: Arguments = {}
    """Arguments for your own head."""


class Network(Section):
    """The part of the network that all games share."""

    kind: Kind | None = None
    """The torso, such as nature, impala, resnet50 or module:Class. Auto: on Atari, resnet_pool."""
    width: Annotated[int, Field(ge=1, le=16)] = 1
    """Multiplies the channels of every convolution, an mlp's units, or a transformer's 64."""
    depth: Annotated[int, Field(ge=1, le=256)] = 4
    """transformer: the number of layers."""
    experts: Annotated[int, Field(ge=0, le=64)] = 0
    """impala: a SoftMoE with this many experts replaces the last hidden layer."""
    frozen: bool = False
    """Keep the torso of `run.init_from` fixed, and learn new last layers on it: a linear probe."""
    dueling: bool = True
    """Outputs are a state's part plus an action's."""
    center: bool = True
    """Atari: subtract each game's mean frame and divide by 32, instead of dividing by 255."""
    standardise: bool = True
    """Vectors: subtract each number's median over the warm-up, and divide by its spread."""
    kwargs: Arguments = {}
    """Arguments for your own torso, or a transformer's `heads` and `recompute`."""


class Eval(Section):
    """Evaluations during training."""

    episodes: Annotated[int, Field(ge=0, le=10_000)] = 3
    """Whole games of each game in an evaluation during training; 0 turns the evaluator off."""
    steps: Count | None = None
    """Steps between evaluations. Auto: as often as takes 2% of the learner's cores."""


class Data(Section):
    """Recording experience, and training on recordings."""

    record: bool = False
    """Keep all of the run's experience, as a dataset in its directory."""
    paths: Names = ()
    """Datasets, or runs that recorded one, separated by commas. Training is then offline."""
    size: Count | None = None
    """wordle, chess, robot: the games, positions or episodes to make, if there are no `paths`."""
    time_share: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """Making data stops early once it has taken this share of `run.minutes`."""
    fraction: Annotated[float, Field(gt=0, le=1)] = 1
    """The share of the datasets that is used, drawn by `run.seed`."""
    reward_noise: Annotated[float, Field(ge=0, le=1e6)] = 0
    """Each logged reward, once clipped, gains a number drawn evenly from 0 to this."""


class Tabular(Section):
    """The Q-table."""

    lr: Annotated[float, Field(gt=0, le=1)] = 0.1
    """The step size."""
    final_lr: Annotated[float, Field(gt=0, le=1)] | None = None
    """If set, the step size falls to this geometrically over the budget."""
    gamma: Annotated[float, Field(ge=0, lt=1)] = 0.99
    """The discount."""


class Config(Section):
    """All settings of a run."""

    run: Run = Run()
    env: Env = Env()
    actors: Actors = Actors()
    explore: Explore = Explore()
    replay: Replay = Replay()
    learner: Learner = Learner()
    head: Head = Head()
    network: Network = Network()
    eval: Eval = Eval()
    data: Data = Data()
    tabular: Tabular = Tabular()

    @property
    def offline(self) -> bool:
        """Whether the run learns from datasets, with no actors."""
        return bool(self.data.paths or self.data.size)

    @property
    def lookahead(self) -> int:
        """The steps that a transition needs, itself included. SARSA also needs the next action."""
        if "sarsa" in (self.learner.targets, self.learner.loss) or self.data.record:
            return self.replay.n_step + 1
        return self.replay.n_step

    def flat(self) -> dict[str, Any]:
        """Every setting by its dotted key, as plain data."""
        sections = self.model_dump(mode="json")
        return {f"{name}.{k}": v for name, section in sections.items() for k, v in section.items()}

    def with_defaults(self, **sections: dict[str, Any]) -> Self:
        """A copy in which the given values replace `auto`."""
        unset = {
            name: {k: v for k, v in values.items() if getattr(getattr(self, name), k) is None}
            for name, values in sections.items()
        }
        return self.with_values(**unset)

    def with_values(self, **sections: dict[str, Any]) -> Self:
        """A copy with the given values, by section. They are not checked."""
        changed = {name: getattr(self, name).model_copy(update=v) for name, v in sections.items()}
        return self.model_copy(update=changed)


def as_text(value: Any) -> str:
    """Shows a value from `Config.flat` in a label or a table."""
    if isinstance(value, list):
        return "+".join(map(str, value))
    return "auto" if value is None else str(value)


def settled[T](value: T | None) -> T:
    """Returns a setting whose `auto` must have been resolved by now."""
    assert value is not None, "the config has not been resolved"
    return value
