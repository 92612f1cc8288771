//! The container format of a recording: a signature, a version, and compressed, checksummed chunks.

use std::io::{self, Read, Seek, SeekFrom, Write};

use zstd::bulk::{Compressor, Decompressor};

/// As in PNG, the first byte is not ASCII, and a text-mode transfer alters the last.
pub const SIGNATURE: &[u8; 8] = b"\x89rtrace\n";
pub const VERSION: u32 = 1;
/// The largest chunk, compressed or not. This limits what a file can make a reader allocate.
pub const LARGEST: usize = 64 << 20;
/// zstd's fastest ordinary level: the recorder shares the machine with what it measures.
const LEVEL: i32 = 1;

pub struct ChunkWriter<W> {
    out: W,
    compressor: Compressor<'static>,
    count: u32,
    pub written: u64,
}

impl<W: Write> ChunkWriter<W> {
    pub fn new(mut out: W) -> io::Result<Self> {
        let start = [&SIGNATURE[..], &VERSION.to_le_bytes()].concat();
        out.write_all(&start)?;
        Ok(Self {
            out,
            compressor: Compressor::new(LEVEL)?,
            count: 0,
            written: start.len() as u64,
        })
    }

    pub fn write(&mut self, contents: &[u8]) -> io::Result<()> {
        let packed = self.compressor.compress(contents)?;
        if contents.len().max(packed.len()) > LARGEST {
            return Err(io::Error::other("a record is too large for a chunk"));
        }
        let lengths = [self.count, packed.len() as u32, contents.len() as u32];
        let mut chunk = lengths.map(u32::to_le_bytes).concat();
        chunk.extend(checksum(&chunk, &packed).to_le_bytes());
        chunk.extend(packed);
        self.out.write_all(&chunk)?;
        self.count = self.count.wrapping_add(1);
        self.written += chunk.len() as u64;
        self.out.flush()
    }
}

fn checksum(lengths: &[u8], packed: &[u8]) -> u32 {
    let mut sum = crc32fast::Hasher::new();
    sum.update(lengths);
    sum.update(packed);
    sum.finalize()
}

/// Why no more can be read.
#[derive(Debug)]
pub enum ReadStop {
    /// The file is truncated, between chunks or inside one.
    Cut,
    Corrupt(&'static str),
    Foreign,
    Version(u32),
    Io(io::Error),
}

impl From<io::Error> for ReadStop {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::UnexpectedEof => Self::Cut,
            _ => Self::Io(error),
        }
    }
}

pub struct ChunkReader<R> {
    input: R,
    decompressor: Decompressor<'static>,
    packed: Vec<u8>,
    count: u32,
    /// The file offset of the chunk that was last requested. `end` is the offset of the next.
    pub start: u64,
    end: u64,
}

impl<R: Read> ChunkReader<R> {
    pub fn new(mut input: R) -> Result<Self, ReadStop> {
        let (mut signature, mut version) = ([0; 8], [0; 4]);
        input.read_exact(&mut signature)?;
        if &signature != SIGNATURE {
            return Err(ReadStop::Foreign);
        }
        input.read_exact(&mut version)?;
        match u32::from_le_bytes(version) {
            VERSION => Ok(Self {
                input,
                decompressor: Decompressor::new()?,
                packed: Vec::new(),
                count: 0,
                start: 0,
                end: 12,
            }),
            0 => Err(ReadStop::Corrupt("its version is 0")),
            other => Err(ReadStop::Version(other)),
        }
    }

    /// Replaces `contents` with those of the next chunk.
    pub fn next(&mut self, contents: &mut Vec<u8>) -> Result<(), ReadStop> {
        self.start = self.end;
        let mut head = [[0; 4]; 4];
        self.input.read_exact(head.as_flattened_mut())?;
        let [count, packed, unpacked, sum] = head.map(u32::from_le_bytes);
        if count != self.count || packed.max(unpacked) as usize > LARGEST {
            return Err(ReadStop::Corrupt("a chunk's header is wrong"));
        }
        self.packed.clear();
        (&mut self.input)
            .take(packed.into())
            .read_to_end(&mut self.packed)?;
        if self.packed.len() < packed as usize {
            return Err(ReadStop::Cut);
        }
        if checksum(head[..3].as_flattened(), &self.packed) != sum {
            return Err(ReadStop::Corrupt("a chunk fails its checksum"));
        }
        contents.clear();
        contents.reserve_exact(unpacked as usize);
        let found = self
            .decompressor
            .decompress_to_buffer(&self.packed, contents);
        if found.ok() != Some(unpacked as usize) {
            return Err(ReadStop::Corrupt("a chunk cannot be decompressed"));
        }
        self.count = self.count.wrapping_add(1);
        self.end += 16 + u64::from(packed);
        Ok(())
    }
}

impl<R: Read + Seek> ChunkReader<R> {
    /// Reads the last chunk, by stepping over the headers of those before it.
    pub fn last(mut self, contents: &mut Vec<u8>) -> Result<(), ReadStop> {
        let (len, mut head) = (self.input.seek(SeekFrom::End(0))?, [[0; 4]; 2]);
        loop {
            self.input.seek(SeekFrom::Start(self.end))?;
            self.input.read_exact(head.as_flattened_mut())?;
            let [count, packed] = head.map(u32::from_le_bytes);
            let next = self.end + 16 + u64::from(packed);
            if next >= len || count != self.count {
                self.input.seek(SeekFrom::Start(self.end))?;
                return self.next(contents);
            }
            (self.end, self.count) = (next, count.wrapping_add(1));
        }
    }
}
