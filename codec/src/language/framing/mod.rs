//! The `[frame]` tables: whether a frame starts at a given byte, and of which shape.

mod extent;
pub(crate) mod json;
pub(crate) mod shape;

use self::shape::{Shape, parse_mark};
use crate::document::{Node, Result};
use crate::fault::Fault;
use crate::language::candidate::{Candidate, Ended, FILLER, Place};
use crate::language::view::ByteOrder;

const MAX_SHAPES: usize = 32;
const MAX_FILLERS: usize = 32;

pub(crate) struct Framing {
    /// In the order in which they are tried: those that come `first`, those with a sync, and the rest.
    pub shapes: Vec<Shape>,
    fillers: Vec<Vec<u8>>,
    pub max_size: usize,
    /// One shape whose header gives its size. It takes the fast path everywhere.
    pub is_simple: bool,
    /// With no sync to search for, a bad frame is skipped by its length.
    pub skips_by_length: bool,
    /// Some shape begins only at a boundary, which the bytes before it show.
    pub needs_context: bool,
    /// The bytes with which a frame can begin in the midst of noise.
    first_bytes: [bool; 256],
    /// The fillers of one byte with which nothing else can begin, such as the ends of lines.
    lone_fillers: [bool; 256],
}

impl Framing {
    pub fn parse(node: &Node, fillers: Option<&Node>, order: ByteOrder) -> Result<Framing> {
        if !(1..=MAX_SHAPES).contains(&node.items().len()) {
            return Err(node.error(format_args!(
                "a format has 1 to {MAX_SHAPES} shapes of frame"
            )));
        }
        let mut shapes: Vec<_> = node
            .items()
            .iter()
            .map(|n| Shape::parse(n, order))
            .collect::<Result<_>>()?;
        if let Some(fillers) = fillers.filter(|fillers| fillers.items().len() > MAX_FILLERS) {
            return Err(fillers.error(format_args!("a format has at most {MAX_FILLERS} fillers")));
        }
        let mut fillers: Vec<_> = fillers
            .map_or(&[][..], Node::items)
            .iter()
            .map(parse_mark)
            .collect::<Result<_>>()?;
        fillers.extend(shapes.iter().flat_map(Shape::implied_fillers));
        shapes.sort_by_key(|shape| (!shape.is_first, shape.sync.is_empty()));

        let searched = || {
            shapes
                .iter()
                .filter(|shape| !shape.is_first && !shape.needs_boundary)
        };
        let is_simple = fillers.is_empty() && matches!(&shapes[..], [shape] if shape.is_plain());
        let skips_by_length = is_simple && shapes[0].sync.is_empty() && !shapes[0].resyncs;
        Ok(Framing {
            max_size: shapes.iter().map(|shape| shape.max_size).max().unwrap_or(0),
            is_simple,
            skips_by_length,
            needs_context: shapes
                .iter()
                .any(|shape| shape.needs_boundary && !shape.is_first),
            first_bytes: std::array::from_fn(|byte| {
                !skips_by_length
                    && searched().any(|shape| {
                        shape
                            .sync
                            .first()
                            .is_none_or(|first| usize::from(*first) == byte)
                    })
            }),
            lone_fillers: std::array::from_fn(|byte| {
                let marks = shapes.iter().map(|shape| &shape.sync).chain(&fillers);
                let begun = marks.filter(|mark| mark.first() == Some(&(byte as u8)));
                fillers.contains(&vec![byte as u8]) && begun.count() == 1
            }),
            shapes,
            fillers,
        })
    }

    /// Whether its frames can be stored one after another, and taken apart again without any context.
    pub fn is_self_contained(&self) -> bool {
        self.fillers.is_empty() && self.shapes.iter().all(Shape::is_plain)
    }

    /// The size and shape of the first frame of a run.
    #[inline(always)]
    pub fn first_of_run(&self, run: &[u8], is_start: bool) -> Option<(usize, u8)> {
        if self.is_simple {
            return Some((self.shapes[0].announced_size(run)?, 0));
        }
        match self.examine_all(
            run,
            Place {
                is_start,
                ..Place::IN_RUN
            },
        ) {
            Candidate::Intact { size, shape } => Some((size, shape)),
            _ => None,
        }
    }

    /// The shape that a whole frame has or comes closest to, and the size that it claims.
    pub fn closest(&self, bytes: &[u8]) -> Option<(&Shape, usize)> {
        let in_run = self.examine(bytes, Place::IN_RUN);
        let at_start = || {
            self.examine(
                bytes,
                Place {
                    is_start: true,
                    ..Place::IN_RUN
                },
            )
        };
        match if matches!(in_run, Candidate::Bad { size: 0, .. }) {
            at_start()
        } else {
            in_run
        } {
            Candidate::Intact { size, shape }
            | Candidate::Bad {
                size: size @ 1..,
                shape,
                ..
            } => Some((self.shapes.get(usize::from(shape))?, size)),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn examine(&self, bytes: &[u8], place: Place) -> Candidate {
        if self.is_simple {
            self.shapes[0].examine_plain(bytes, 0)
        } else if let Some(&byte) = bytes.first()
            && self.lone_fillers[usize::from(byte)]
            && place.is_boundary
            && !place.is_start
        {
            Candidate::Intact {
                size: 1,
                shape: FILLER,
            }
        } else {
            self.examine_all(bytes, place)
        }
    }

    fn examine_all(&self, bytes: &[u8], place: Place) -> Candidate {
        let Some(&first_byte) = bytes.first() else {
            return Candidate::Incomplete;
        };
        let mut best = Candidate::Bad {
            fault: Fault::Sync,
            size: 0,
            shape: 0,
        };
        let with_sync = self
            .shapes
            .partition_point(|shape| shape.is_first || !shape.sync.is_empty());
        // Fillers take their turn before the shapes that any byte could begin.
        for turn in 0..=self.shapes.len() {
            let candidate = if turn == with_sync {
                self.examine_filler(bytes, place)
            } else {
                let number = turn - usize::from(turn > with_sync);
                let shape = &self.shapes[number];
                let may_begin = if shape.is_first {
                    place.is_start
                } else {
                    place.is_boundary || !shape.needs_boundary
                };
                if !may_begin
                    || shape
                        .sync
                        .first()
                        .is_some_and(|wanted| *wanted != first_byte)
                {
                    continue;
                }
                shape.examine(bytes, place.ended, number as u8, &self.shapes)
            };
            match (candidate, best) {
                (Candidate::Intact { .. }, _) => return candidate,
                (Candidate::Incomplete, _) if place.ended == Ended::No => return candidate,
                (
                    Candidate::Bad {
                        fault: Fault::Sync, ..
                    },
                    _,
                )
                | (_, Candidate::Bad { size: 1.., .. }) => {}
                (Candidate::Bad { size: 0, .. }, Candidate::Incomplete) => {}
                _ => best = candidate,
            }
        }
        best
    }

    fn examine_filler(&self, bytes: &[u8], place: Place) -> Candidate {
        let mut size = 0;
        for filler in self
            .fillers
            .iter()
            .filter(|filler| place.is_boundary && filler[0] == bytes[0])
        {
            if let Some(rest) = bytes.strip_prefix(&filler[..]) {
                // Before anything but another flag, a flag opens a frame, and stays with it if that is bad.
                if rest.is_empty() || rest.starts_with(filler) || !self.is_flag(filler) {
                    size = size.max(filler.len());
                }
            } else if filler.starts_with(bytes) && place.ended == Ended::No {
                return Candidate::Incomplete;
            }
        }
        if size > 0 {
            Candidate::Intact {
                size,
                shape: FILLER,
            }
        } else {
            Candidate::Bad {
                fault: Fault::Sync,
                size: 0,
                shape: 0,
            }
        }
    }

    /// Whether these bytes both open and close frames.
    pub fn is_flag(&self, bytes: &[u8]) -> bool {
        self.shapes
            .iter()
            .any(|shape| shape.sync == bytes && shape.stop == bytes)
    }

    /// Whether the bytes that show one boundary can be among those that show the next, as in `;;;`.
    pub fn boundaries_may_overlap(&self) -> bool {
        self.shapes.iter().any(Shape::has_long_boundary)
    }

    /// About how many bytes it took to find that no frame begins `bytes`.
    pub fn cost(&self, candidate: Candidate, bytes: &[u8]) -> usize {
        let is_searched = || !self.shapes.iter().all(Shape::is_plain);
        match candidate {
            Candidate::Incomplete
            | Candidate::Bad {
                fault: Fault::Length,
                size: 0,
                ..
            } if is_searched() => self.max_size.min(bytes.len()) / 8,
            Candidate::Bad { size, .. } => size,
            _ => 0,
        }
    }

    /// Whether the bytes before `at`, which are noise or a bad frame, show that a frame may begin there.
    pub fn is_boundary(&self, bytes: &[u8], at: usize) -> bool {
        self.needs_context
            && self.shapes.iter().any(|shape| {
                shape.needs_boundary && !shape.is_first && shape.ends_before(bytes, at)
            })
    }

    /// The first offset from `from` on at which a frame may begin; else the end.
    pub fn next_start(&self, bytes: &[u8], from: usize) -> usize {
        let rest = bytes.get(from..).unwrap_or_default();
        let found = match &self.shapes[..] {
            [Shape { sync, .. }] if !sync.is_empty() && !self.needs_context => {
                memchr::memchr_iter(sync[0], rest)
                    .find(|&at| rest[at..].iter().zip(sync).all(|(a, b)| a == b))
            }
            _ => (0..rest.len()).find(|&at| {
                self.first_bytes[usize::from(rest[at])] || self.is_boundary(bytes, from + at)
            }),
        };
        found.map_or(bytes.len(), |at| from + at)
    }
}
