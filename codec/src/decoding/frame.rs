//! A frame that fits its message. It only borrows the frame's bytes.

use crate::decoding::reading::Reading;
use crate::fault::Fault;
use crate::language::message::Message;
use crate::language::view::View;

#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub(crate) message: &'a Message,
    pub(crate) view: View<'a>,
    pub(crate) first_sample_at: usize,
    readings: usize,
}

impl<'a> Frame<'a> {
    #[inline(always)]
    pub(crate) fn open(message: &'a Message, view: View<'a>) -> Result<Frame<'a>, Fault> {
        if !message.layout.fits(view)
            || message
                .reply
                .as_ref()
                .is_some_and(|reply| !reply.fits(view.bytes))
        {
            return Err(Fault::Short);
        }
        let Some(samples) = &message.samples else {
            return Ok(Frame {
                message,
                view,
                first_sample_at: 0,
                readings: 1,
            });
        };
        let place = samples
            .count
            .locate(view, samples.at, samples.size)
            .ok_or(Fault::Short)?;
        if !view.bytes[place.clone()]
            .chunks(samples.size)
            .all(|sample| samples.layout.fits(View::whole(sample)))
        {
            return Err(Fault::Short);
        }
        Ok(Frame {
            message,
            view,
            first_sample_at: place.start,
            readings: place.len() / samples.size,
        })
    }

    pub fn bytes(&self) -> &'a [u8] {
        self.view.bytes
    }

    /// The frame that a run begins with, if a glance shows it to have this one's size and message, and one reading.
    /// That is much quicker than opening it.
    #[inline(always)]
    pub(crate) fn alike_in(&self, run: &'a [u8]) -> Option<Frame<'a>> {
        let bytes = run.get(..self.view.bytes.len())?;
        let start = |bytes: &[u8]| bytes.first_chunk().copied().map(u64::from_le_bytes);
        let differing = start(bytes)? ^ start(self.view.bytes)?;
        (differing & self.message.deciding_bits? == 0).then_some(Frame {
            view: View { bytes, ..self.view },
            ..*self
        })
    }

    /// The ids and times of the frames that `run` begins with, as long as they are like this one and nothing but a
    /// numeric id and a time tells their readings apart.
    #[doc(hidden)]
    #[inline(always)]
    pub fn alike_keys(self, mut run: &'a [u8]) -> impl Iterator<Item = (u64, i64)> {
        let plain_key = self.message.plain_key;
        std::iter::from_fn(
            #[inline(always)]
            move || {
                let next = self.alike_in(run)?;
                let key = plain_key?.read(next.view)?;
                run = &run[next.bytes().len()..];
                Some(key)
            },
        )
    }

    pub fn reading_count(&self) -> usize {
        self.readings
    }

    /// `index` must be below [`Frame::reading_count`].
    #[inline]
    pub fn reading(&self, index: usize) -> Reading<'a> {
        let sample = self.message.samples.as_ref().map(|samples| {
            let bytes =
                &self.view.bytes[self.first_sample_at + index * samples.size..][..samples.size];
            (&samples.layout, View::whole(bytes))
        });
        Reading::of_frame(self.message, self.view, sample)
    }

    #[inline]
    pub fn readings(self) -> impl Iterator<Item = Reading<'a>> {
        (0..self.readings).map(move |index| self.reading(index))
    }

    /// Appends the reply that the sender expects, if any.
    #[inline]
    pub fn write_reply(&self, out: &mut Vec<u8>) {
        if let Some(reply) = &self.message.reply {
            out.extend(
                reply
                    .build(self.view.bytes, &mut Default::default(), None)
                    .unwrap_or_default(),
            );
        }
    }
}
