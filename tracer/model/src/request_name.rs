//! The name of a request, such as its route or its statement.

#[derive(Clone, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct RequestName {
    pub text: Vec<u8>,
    pub is_cut: bool,
}

impl RequestName {
    pub const LONGEST: usize = 256;

    pub fn new(mut text: Vec<u8>, is_cut: bool) -> Self {
        let is_cut = is_cut || text.len() > Self::LONGEST;
        text.truncate(Self::LONGEST);
        text.shrink_to(Self::LONGEST);
        Self { text, is_cut }
    }
}
